"""Terminal text, pictures, sliders and the report: no arithmetic."""
