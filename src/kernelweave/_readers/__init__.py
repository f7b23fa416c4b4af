"""From users' files to views, labels and groups, in three steps.

1. `formats` turns bytes into cells of text, or into arrays.
2. `guesses` finds the table within a messy sheet, and the views among a file's variables.
3. `roles` decides which columns are IDs, labels, groups and features, and matches the rows.

Each step imports only from the steps before it. `read` runs them on this machine, and `cluster`
gives the same roles to the columns of Parquet tables on a Dask cluster.
"""
