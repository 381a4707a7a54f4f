from tests.support.windsurf import CascadeHome, DevinHome

HOMES = {"cascade": CascadeHome}
SLOW_HOMES = {"devin": DevinHome}
