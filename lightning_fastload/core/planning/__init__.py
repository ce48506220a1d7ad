"""The plan, and the orders and batchers that it is made of."""
