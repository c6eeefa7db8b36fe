"""What is measured next. The one loop is handed a schedule, a stopping rule and an auditor."""
