"""Results as text for terminals, scripts and spreadsheets."""
