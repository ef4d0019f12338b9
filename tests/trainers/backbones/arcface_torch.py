"""The names and shapes in the state dict of an IResNet of insightface's arcface_torch."""


def arcface_torch_shapes(depths):
    def batch_norm(name, width):
        vectors = ("weight", "bias", "running_mean", "running_var")
        return {f"{name}.{key}": (width,) for key in vectors} | {f"{name}.num_batches_tracked": ()}

    shapes = {"conv1.weight": (64, 3, 3, 3), **batch_norm("bn1", 64), "prelu.weight": (64,)}
    inputs = 64
    for stage, (width, depth) in enumerate(zip((64, 128, 256, 512), depths, strict=True), 1):
        for index in range(depth):
            block = f"layer{stage}.{index}"
            shapes |= batch_norm(f"{block}.bn1", inputs)
            shapes[f"{block}.conv1.weight"] = (width, inputs, 3, 3)
            shapes |= batch_norm(f"{block}.bn2", width)
            shapes[f"{block}.prelu.weight"] = (width,)
            shapes[f"{block}.conv2.weight"] = (width, width, 3, 3)
            shapes |= batch_norm(f"{block}.bn3", width)
            if index == 0:
                shapes[f"{block}.downsample.0.weight"] = (width, inputs, 1, 1)
                shapes |= batch_norm(f"{block}.downsample.1", width)
            inputs = width
    shapes |= batch_norm("bn2", 512) | {"fc.weight": (512, 512 * 7 * 7), "fc.bias": (512,)}
    return shapes | batch_norm("features", 512)
