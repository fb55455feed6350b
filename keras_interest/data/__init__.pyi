from .batching.batches import Batches as Batches
from .batching.device_batches import DeviceBatches as DeviceBatches
from .log import EventLog as EventLog
from .reading.events import read_events as read_events
from .splitting import Split as Split
from .splitting import split as split
from .synthetic import write_shop as write_shop
from .synthetic_news import write_news as write_news
