"""Entry points only: the function of each module is the script of that name in steps/, utils/ or local/."""
