"""What a large attachment costs in memory and time."""
