"""`quantize`: calibrate, improve, search, write and check."""
