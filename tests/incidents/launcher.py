"""Stands for the script that pip writes for an installed program. It is the program's only code
outside site-packages."""

import actions

actions.serve()
