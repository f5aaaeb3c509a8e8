"""Tables as spreadsheets and programs really save them, read as text."""
