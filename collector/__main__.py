"""`python -m collector` is the `tracesink` command."""

from collector.cli import main

raise SystemExit(main())
