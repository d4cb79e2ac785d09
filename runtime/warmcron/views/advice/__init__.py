"""What would make a schedule cheaper, judged from its record. `report.py` is the way in."""
