"""Results for the eye: tables, pictures and reports."""
