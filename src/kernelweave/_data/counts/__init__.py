"""Tables of read counts or shares: finding them, and freeing their rows of sequencing depth."""
