from .batches import Batches as Batches
from .device_batches import DeviceBatches as DeviceBatches
from .log import EventLog as EventLog
from .reading import read_events as read_events
from .shop import write_shop as write_shop
from .splitting import Split as Split
from .splitting import split as split
