import pytest

from headrace.host import scheduler
from headrace.ledger import paging, reads, redating, sorting
from tests.support.ledger_rig import Rig


@pytest.fixture(autouse=True, scope="module")
def _small_pages():
    """A few rows then cross every boundary that millions would, and each step of a job is a turn of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paging, "PAGE_CELLS", 60)
        patch.setattr(sorting, "RUN_CELLS", 400)
        patch.setattr(sorting, "BLOCK_CELLS", 40)
        patch.setattr(reads, "ENTRIES_A_PAGE", 40)
        patch.setattr(redating, "ENTRIES_A_RETRACTION", 30)
        patch.setattr(scheduler, "_TURN", 0)
        yield


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.stop()


@pytest.fixture(params=["indexed", "unindexed", "unsortable"])
def access(request):
    """How a MemoryTable can be read."""
    return {"ordered": request.param == "indexed", "selective": request.param != "unsortable"}
