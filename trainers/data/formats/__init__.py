"""A reader for each way in which a data set can lie on disk. A new one goes into FORMATS."""

from trainers.data.formats.bfw import BFW
from trainers.data.formats.bin_file import BIN
from trainers.data.formats.cross_lfw import CALFW, CPLFW
from trainers.data.formats.folders import FOLDERS
from trainers.data.formats.ijb import IJB
from trainers.data.formats.ijba import IJBA
from trainers.data.formats.lfw import LFW
from trainers.data.formats.manifests import MANIFEST
from trainers.data.formats.megaface import MEGAFACE
from trainers.data.formats.packs import RECORDIO
from trainers.data.formats.rfw import RFW
from trainers.data.formats.vggface2 import VGGFACE2

_TEST_SETS = (BIN, RFW, LFW, CALFW, CPLFW, BFW, IJB, IJBA, MEGAFACE)
# In the order in which they are tried: the most specific first.
FORMATS = (*_TEST_SETS, MANIFEST, VGGFACE2, RECORDIO, FOLDERS)
