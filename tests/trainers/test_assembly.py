"""A recipe that cannot be trained is refused at the line of the key that is to blame."""

import pytest

from analysis.errors import InputError
from search_spaces.study import load_study
from tests.trainers.support import TINY_STUDY
from trainers.heads.arcface import ArcFace


class Fussy(ArcFace):
    @classmethod
    def problems(cls, settings, context):
        yield "batch_size is named here, but is not to blame"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["head: magface", "head.low_norm: 200"], "head.low_norm must be below"),
        (["head: magface", "head.high_norm: 5"], "head.low_norm must be below"),
        (["head: rl_rbn_like", "head.anchor: nobody"], "head.anchor: there is no group"),
        (["head: centerface", "pair_loss: descon"], "`pair_loss: descon` needs a head"),
        (["adapter: debface", "adapter.variations: [age]"], "adapter.variations: 'age' has no"),
        (["head.scale: 8", "pretrain: {head: urface_like}"], "in pretrain, `head: urface_like`"),
        (["optimizer.lr: 0.2", f"head: {__name__}:Fussy"], "batch_size is named here"),
    ],
)
def test_a_problem_is_reported_at_its_keys_line(tmp_path, lines, message):
    """In each case the last line is the one to blame."""
    text = TINY_STUDY.read_text() + "".join(f"  {line}\n" for line in lines)
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError) as refusal:
        load_study(tmp_path / "study.yaml")
    assert f"line {len(text.splitlines())}: cell 'study': {message}" in str(refusal.value)
