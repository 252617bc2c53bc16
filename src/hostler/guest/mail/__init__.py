"""How a guest gets its orders and sends its reports."""
