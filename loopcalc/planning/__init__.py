"""What to do with a task: its gates, its forecast, its best exits and its share of a budget."""
