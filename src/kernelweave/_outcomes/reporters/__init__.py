"""An outcome's part in reports: its columns of output, scores, chance, figures and words."""
