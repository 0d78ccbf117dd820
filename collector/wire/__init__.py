"""The wire protocol as state machines. Nothing here touches a socket, a clock or a file."""
