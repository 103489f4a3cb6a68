"""Tickets and audits go out as a sheet, and come back as a person's verdicts."""
