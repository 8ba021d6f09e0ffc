"""What it takes to send a Messages call to another server, and to hand its reply to the agent."""
