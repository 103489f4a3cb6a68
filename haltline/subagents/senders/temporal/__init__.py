"""Workers on other machines send the requests, which reach them through Temporal."""
