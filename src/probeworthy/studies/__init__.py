"""The studies. Each directory holds one: its entry point, protocol, results and report."""
