"""Tables, figures, plot data and the HTML page."""
