"""What users hand over, checked and converted: tables, labels and parameters."""
