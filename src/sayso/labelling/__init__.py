"""`sayso label`: the same questions about every row of a table, resumably."""
