"""Small tables as people save them: tasks, labels and prices."""
