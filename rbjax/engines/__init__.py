"""The simulation engines. All are exact in distribution; they differ in what they hold and what it costs."""
