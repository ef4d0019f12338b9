import pandas as pd

# The lines that keep the runs of 0.1.0 that start from trained weights, and its runs of MvCoM.
AS_RELEASED = ["head.initial_centres=unit_means", "meta.form=per_variation"]


def assert_same_means(found, stored):
    """Two comparison tables have the same rows and values. How they are tested may have changed."""
    found, stored = (table.set_index(["label", "metric"]).sort_index() for table in (found, stored))
    pd.testing.assert_frame_equal(found[["value", "seeds"]], stored[["value", "seeds"]])
    alike = found["baseline"] == stored["baseline"]
    assert alike.any()
    pd.testing.assert_series_equal(found["baseline_value"][alike], stored["baseline_value"][alike])
