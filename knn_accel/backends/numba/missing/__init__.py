"""The screen for rows with missing values: its arithmetic and bound (`tile`), and its loops."""
