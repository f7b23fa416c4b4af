"""The routes of a fit: on which rows its choices are made, and how its model meets the rest."""
