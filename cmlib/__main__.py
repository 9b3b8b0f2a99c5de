from cmlib.cli import main

raise SystemExit(main())
