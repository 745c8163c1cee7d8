"""A custom model: residual blocks with batch normalisation, and a layer for each head."""

import keras


def build(hp, inputs, heads):
    tensors = {name: description.tensor for name, description in inputs.items()}
    hidden = keras.layers.Dense(hp["width"])(tensors["columns"])
    for _ in range(hp["blocks"]):
        block = keras.layers.BatchNormalization(momentum=0.9)(hidden)
        block = keras.layers.Dense(hp["width"], "silu", kernel_regularizer=keras.regularizers.L2(1e-5))(block)
        hidden = hidden + keras.layers.Dropout(hp["dropout"])(block)
    # Logits for classes, standardised values for numbers: paretune adds the rest.
    return keras.Model(
        tensors, {name: keras.layers.Dense(head.units)(hidden) for name, head in heads.items()}
    )
