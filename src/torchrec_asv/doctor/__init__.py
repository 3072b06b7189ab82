"""`doctor`: whether this machine can measure, and how small a change it can see."""
