"""Jobs, revisions, holds, reviews, priors and retention."""
