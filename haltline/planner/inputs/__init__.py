"""Which units a plan has, what each is shown, and the request that this comes to."""
