"""Every kind of call that an engine may hold. Its class's name is what the file stores."""

from routetune.evaluators.kernels.attention.call import Attention, Lengths
from routetune.evaluators.kernels.convolutions.call import Convolution
from routetune.evaluators.kernels.depthwise.call import Depthwise
from routetune.evaluators.kernels.excitations.call import Excitation
from routetune.evaluators.kernels.few_rows.call import FewRows
from routetune.evaluators.kernels.gates.call import Gate
from routetune.evaluators.kernels.group_norms.call import GroupNorm
from routetune.evaluators.kernels.norms.call import Norm
from routetune.evaluators.kernels.packing.call import Lookup, Offsets, PackedAttention, RowSums
from routetune.evaluators.kernels.paged.call import PagedAttention, TokenRows
from routetune.evaluators.kernels.pointwise.call import Pointwise
from routetune.evaluators.kernels.products.call import IntegerProduct, Product
from routetune.evaluators.kernels.quantize.call import Quantize
from routetune.evaluators.kernels.recurrent.call import Recurrent
from routetune.evaluators.kernels.resizes.call import Resize
from routetune.evaluators.kernels.rotary.call import Rotary

AnyCall = (
    Attention
    | Convolution
    | Depthwise
    | Excitation
    | FewRows
    | Gate
    | GroupNorm
    | IntegerProduct
    | Lengths
    | Lookup
    | Norm
    | Offsets
    | PackedAttention
    | RowSums
    | PagedAttention
    | Pointwise
    | Product
    | Quantize
    | Recurrent
    | Resize
    | Rotary
    | TokenRows
)
