"""`recentd compare`: the speed targets, as ratios taken in one run."""
