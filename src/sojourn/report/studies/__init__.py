"""What the report shows for each kind of study."""
