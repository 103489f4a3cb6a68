"""The inputs say which units a plan has, what each is shown, and whether its work still stands."""
