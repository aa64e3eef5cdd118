"""Networks of families that torchvision, timm and transformers do not carry."""

import itertools

import torch
from torch import nn
from torch.nn import functional


def conv_silu(before, after, kernel=1, stride=1):
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after), nn.SiLU())


def doubled(image):
    return functional.interpolate(image, scale_factor=2.0, mode="nearest")


class CrossStage(nn.Module):
    """Half of the channels go through bottlenecks, and every stage's result is kept."""

    def __init__(self, before, after, depth=1):
        super().__init__()
        half = after // 2
        self.enter = conv_silu(before, after)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )
        self.leave = conv_silu((2 + depth) * half, after)

    def forward(self, image):
        parts = list(self.enter(image).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            parts.append(parts[-1] + bottleneck(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of YOLOv8-s's size: 4 box offsets and 80 scores for each cell."""

    def __init__(self):
        super().__init__()
        widths = (32, 64, 128, 256, 512)
        self.stem = conv_silu(3, widths[0], 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_silu(before, after, 3, 2), CrossStage(after, after, depth))
            for (before, after), depth in zip(itertools.pairwise(widths), (1, 2, 2, 1), strict=True)
        )
        self.before_pools, self.after_pools = conv_silu(512, 256), conv_silu(1024, 512)
        self.up = nn.ModuleList([CrossStage(768, 256), CrossStage(384, 128)])
        self.shrink = nn.ModuleList([conv_silu(128, 128, 3, 2), conv_silu(256, 256, 3, 2)])
        self.down = nn.ModuleList([CrossStage(384, 256), CrossStage(768, 512)])
        self.boxes = nn.ModuleList(self.head(width, 64, 4) for width in widths[2:])
        self.scores = nn.ModuleList(self.head(width, 128, 80) for width in widths[2:])

    @staticmethod
    def head(before, width, after):
        layers = conv_silu(before, width, 3), conv_silu(width, width, 3)
        return nn.Sequential(*layers, nn.Conv2d(width, after, 1))

    def forward(self, image):
        fine = self.stages[1](self.stages[0](self.stem(image)))
        middle = self.stages[2](fine)
        pools = [self.before_pools(self.stages[3](middle))]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.after_pools(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.up[1](torch.cat([doubled(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        levels = zip((fine, middle, coarse), self.boxes, self.scores, strict=True)
        cells = [torch.cat([box(x), score(x).sigmoid()], 1).flatten(2) for x, box, score in levels]
        return torch.cat(cells, 2)


def norm_silu_conv(before, after):
    return nn.Sequential(nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, 1, 1))


class Attention(nn.Module):
    def __init__(self, width, context_width):
        super().__init__()
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key = nn.Linear(context_width, width, bias=False)
        self.value = nn.Linear(context_width, width, bias=False)

    def forward(self, tokens, context):
        projected = self.query(tokens), self.key(context), self.value(context)
        heads = [each.unflatten(2, (-1, 64)).transpose(1, 2) for each in projected]
        attended = functional.scaled_dot_product_attention(*heads)
        return self.out(attended.transpose(1, 2).flatten(2))


class DenoisingBlock(nn.Module):
    """A residual block that is told the step, then a transformer block that reads the text."""

    def __init__(self, before, width):
        super().__init__()
        self.first, self.second = norm_silu_conv(before, width), norm_silu_conv(width, width)
        self.step = nn.Linear(512, width)
        self.skip = nn.Conv2d(before, width, 1) if before != width else nn.Identity()
        self.group_norm = nn.GroupNorm(32, width)
        self.enter, self.leave = nn.Linear(width, width), nn.Linear(width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, width), Attention(width, 768)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, image, step, text):
        hidden = self.first(image) + self.step(step)[:, :, None, None]
        image = self.skip(image) + self.second(hidden)
        tokens = self.enter(self.group_norm(image).flatten(2).transpose(1, 2))
        normed = self.norms[0](tokens)
        tokens = tokens + self.own(normed, normed)
        tokens = tokens + self.cross(self.norms[1](tokens), text)
        values, gates = self.widen(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.narrow(values * functional.gelu(gates))
        return image + self.leave(tokens).transpose(1, 2).reshape(image.shape)


class DiffusionUNet(nn.Module):
    """A text-conditioned UNet over latents, with one block at each of three sizes each way."""

    def __init__(self):
        super().__init__()
        self.step = nn.Sequential(nn.Linear(128, 512), nn.SiLU(), nn.Linear(512, 512), nn.SiLU())
        self.enter, self.leave = nn.Conv2d(4, 320, 3, 1, 1), norm_silu_conv(320, 4)
        self.down = nn.ModuleList([DenoisingBlock(320, 320), DenoisingBlock(320, 640)])
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in (320, 640))
        self.middle = DenoisingBlock(640, 640)
        self.grow = nn.ModuleList(nn.Conv2d(640, 640, 3, 1, 1) for _ in range(2))
        self.up = nn.ModuleList([DenoisingBlock(1280, 640), DenoisingBlock(960, 320)])

    def forward(self, latents, step, text):
        image, step, skips = self.enter(latents), self.step(step), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(image, step, text))
            image = shrink(skips[-1])
        image = self.middle(image, step, text)
        for grow, block in zip(self.grow, self.up, strict=True):
            image = block(torch.cat([grow(doubled(image)), skips.pop()], 1), step, text)
        return self.leave(image)


class DenseBlock(nn.Module):
    """Each convolution reads the block's input and all that the earlier ones made."""

    def __init__(self):
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(64 + 32 * n, 32, 3, 1, 1) for n in range(4))
        self.last = nn.Conv2d(192, 64, 3, 1, 1)

    def forward(self, image):
        parts = [image]
        for conv in self.growing:
            parts.append(functional.leaky_relu(conv(torch.cat(parts, 1)), 0.2))
        return image + 0.2 * self.last(torch.cat(parts, 1))


class Upscaler(nn.Module):
    """Fourfold super-resolution in the manner of ESRGAN, with twelve dense blocks."""

    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(3, 64, 3, 1, 1), nn.Conv2d(64, 3, 3, 1, 1)
        self.groups = nn.ModuleList(
            nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(4)
        )
        self.convs = nn.ModuleList(nn.Conv2d(64, 64, 3, 1, 1) for _ in range(4))

    def forward(self, image):
        features = hidden = self.enter(image)
        for group in self.groups:
            hidden = hidden + 0.2 * group(hidden)
        hidden = features + self.convs[0](hidden)
        for conv in self.convs[1:3]:
            hidden = functional.leaky_relu(conv(doubled(hidden)), 0.2)
        return self.leave(functional.leaky_relu(self.convs[3](hidden), 0.2))


class Tagger(nn.Module):
    """Labels each frame of a sequence with two bidirectional LSTM layers."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(80, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(512, 64)

    def forward(self, frames):
        return self.classify(self.lstm(frames)[0])


def perceptron(*widths):
    layers = ((nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain(*layers))


class Recommender(nn.Module):
    """DLRM: the dot products of 26 embeddings and the dense features, between two perceptrons."""

    ROWS = 10_000

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(self.ROWS, 64) for _ in range(26))
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.3)
        self.bottom = perceptron(13, 512, 256, 64)
        self.top = nn.Sequential(perceptron(415, 1024, 1024, 512, 256), nn.Linear(256, 1))
        rows, columns = torch.tril_indices(27, 27, -1)
        self.register_buffer("pairs", 27 * rows + columns)

    def forward(self, dense, categories):
        dense = self.bottom(dense)
        embedded = [table(categories[:, index]) for index, table in enumerate(self.tables)]
        features = torch.stack([dense, *embedded], 1)
        products = (features @ features.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([dense, products], 1)).sigmoid()
