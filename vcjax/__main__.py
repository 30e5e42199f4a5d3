"""The entry point of `python -m vcjax`."""

from vcjax.cli.main import main

raise SystemExit(main())
