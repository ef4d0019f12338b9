"""Meta-learners, which set each sample's margin or weight by looking a step ahead."""
