"""What a sweep hands to the analysis: its results table and a summary of the study."""
