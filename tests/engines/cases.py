"""Networks of odd shapes that between them use every kind of layer and every setting."""

from mptrain.net.layers import KINDS
from mptrain.net.layers.activations import Activation
from tests.engines.networks import Case, classifier, network, simple
from tests.layers import gathered

# Those that take large values of either sign.
SIGNED = [
    kind
    for kind, layer in KINDS.items()
    if issubclass(layer, Activation) and kind not in ("sqrt", "exp")
]
ACTIVATIONS = {
    kind: simple("3x4x3", f"conv:17:3:init_scale=14 {kind} dense:7:init_scale=2", rate=0.001)
    for kind in SIGNED
} | {
    "exp": simple("3x4x3", "conv:17:3 exp dense:7", rate=0.001),
    "square": simple("3x4x3", "conv:17:3 square dense:7 square"),
    "sqrt": simple("3x4x3", "conv:17:3:init_bias=4 sqrt dense:7:init_bias=5 sqrt", rate=0.005),
    "leaky_slopes": simple("1x1x7", "dense:17 leaky_relu:0.3 dense:70 leaky_relu:-1.5 dense:3"),
    "first_is_fixed": simple("3x3x7", "tanh maxpool:2:1 dense:3 sigmoid", floats=True),
}

EVERY_ACTIVATION = Case(
    network(
        x="data:shape=3x4x3",
        conv="conv:7:3:init_scale=14",
        **{kind: f"{kind}:inputs=conv" for kind in SIGNED},
        root="sqrt:inputs=softplus",
        all=f"concat:inputs=root,{','.join(SIGNED)}",
        dense="dense:3",
        y="data:array=y:shape=1x1x3",
        cost="binary_cross_entropy:inputs=dense,y",
    ),
    rate=0.001,
)

WEIGHTED = {
    "dense": classifier("1x1x100", "dense:70 relu dense:17 tanh dense:7"),
    "dense_one": simple("1x1x1", "dense:1 sigmoid dense:1", floats=True),
    "dense_image": classifier("5x3x7", "dense:100:bias=false relu dense:3"),
    "conv_grey": classifier("9x7x1", "conv:7:3 relu conv:17:3 relu dense:3"),
    "conv_strides": simple("11x14x3", "conv:17:4:2 tanh conv:3:5:2:pad=4 conv:1:2:3:pad=0"),
    "conv_wide": simple("5x4x70", "conv:100:1 relu conv:70:3:pad=0:bias=false conv:3:2:pad=2"),
    "conv_groups": simple(
        "6x5x6", "conv:9:3:groups=3 conv:9:3:2:groups=9 conv:34:1 conv:36:3:groups=2"
    ),
    "conv_on_vector": simple("1x1x7", "dense:17 conv:3:3 deconv:7:3:2 dense:3"),
    "deconv": simple("3x4x7", "deconv:17:4:2 relu deconv:3:3:2 deconv:1:3"),
    "deconv_edges": simple("2x3x3", "conv:70:1 deconv:7:2:3 deconv:17:5:2:pad=0 deconv:3:3:pad=2"),
    "autoencoder": Case(
        network(
            x="data:shape=8x12x3",
            a="conv:16:4:2",
            b="relu",
            c="conv:32:4:2",
            d="relu",
            e="deconv:16:4:2",
            f="relu",
            g="deconv:3:4:2",
            cost="squared_error:inputs=g,x:border=1",
        )
    ),
    "local": simple("7x5x3", "local:17:3 relu local:7:2:2:pad=1 local:1:3:pad=0:bias=false"),
    "frozen": classifier(
        "6x6x3",
        "conv:7:3:lr_scale=0 relu conv:17:3 batchnorm:lr_scale=0 conv:3:3:lr_scale=0 "
        "dense:17:lr_scale=0:bias_lr_scale=2 tanh dense:7:bias_lr_scale=0",
    ),
    "shared": simple(
        "4x5x7",
        "conv:7:3 tanh conv:7:3:share=conv0 deconv:7:3:share=conv0 dense:17 "
        "dense:17 tanh dense:17:share=dense5",
    ),
}

SPATIAL = {
    "maxpool": simple("13x10x3", "conv:17:3 relu maxpool:2 conv:7:3 maxpool:3:2:ceil=true"),
    "maxpool_pads": simple(
        "9x8x1", "conv:70:3 maxpool:3:1:pad=1 maxpool:2:3:pad=1:ceil=true maxpool"
    ),
    "maxpool_ties": simple("6x7x3", "conv:7:3 resize:12:14:mode=nearest maxpool:3:2"),
    "avgpool": simple("13x10x3", "conv:17:3 relu avgpool:2 conv:7:3 avgpool:3:2:ceil=true"),
    "avgpool_pads": simple("10x8x1", "conv:70:3 avgpool:3:2:pad=1:ceil=true avgpool:2:3 avgpool"),
    "reshape": simple("1x1x7", "dense:70 reshape:5x2x7 conv:3:3 reshape:1x6x5 reshape:1x1x30"),
    "bilinear": simple("5x7x3", "conv:17:3 resize:11:9 conv:3:3 resize:4 resize:1:7"),
    "nearest": simple("5x7x3", "conv:17:3 resize:11:9:mode=nearest resize:4:mode=nearest"),
    "crop": simple("9x8x3", "conv:17:3 crop:6:5 conv:7:3 crop:3:top=3:left=0"),
}

NORMALIZING = {
    "batchnorm": classifier("5x4x3", "conv:17:3 batchnorm relu conv:7:3:2 batchnorm dense:3"),
    "batchnorm_vector": simple(
        "1x1x17",
        "batchnorm dense:70 batchnorm:eps=0.01:average_rate=0.4 tanh dense:3",
        batch_size=7,
    ),
    "lrn_across": simple("4x3x3", "conv:17:3 lrn:5:alpha=2 conv:70:1 lrn:4:alpha=3:beta=0.5:k=2"),
    "lrn_past_edges": simple("2x3x3", "conv:3:3 lrn:9:alpha=5 lrn:7:mode=within:alpha=9:beta=1.3"),
    "lrn_within": simple("6x5x3", "conv:17:3 lrn:3:mode=within:alpha=2 lrn:2:mode=within:alpha=3"),
    "dropout": classifier(
        "4x5x3", "dropout:0.1 conv:7:3 relu dropout dense:70 dropout:0.3 dense:3"
    ),
    "softmax": simple(
        "3x2x3", "conv:17:3:init_scale=4 softmax dense:70:init_scale=9 softmax", rate=5
    ),
}

BRANCHED = {
    "several_inputs": Case(
        network(
            x="data:shape=6x4x3",
            z="data:array=z:shape=6x4x7",
            conv="conv:17:3:inputs=x,z",
            local="local:7:3:2:inputs=conv,x",
            other="conv:3:2:2:inputs=conv",
            deconv="deconv:3:4:2:inputs=local,other",
            dense="dense:7:inputs=deconv,local,z,local",
            y="data:array=y:shape=1x1x7",
            cost="cross_entropy:inputs=dense,y",
        )
    ),
    "joins": Case(
        network(
            x="data:shape=4x5x3",
            a="conv:7:3",
            r="relu",
            b="conv:7:3",
            sum="add:inputs=a,b,r:coefficients=0.5,-2,1",
            twice="add:inputs=sum,sum",
            top="max:inputs=r,twice,b",
            tied="max:inputs=top,b",
            wide="concat:inputs=x,tied,a,tied",
            alone="concat",
            c="conv:3:3",
            out="add:inputs=c,x",
            cost="squared_error:inputs=out,x",
        ),
        rate=0.01,
    ),
    "several_losses": Case(
        network(
            x="data:shape=5x5x3",
            trunk="conv:17:3",
            hidden="relu",
            logits="dense:7",
            back="conv:3:3:inputs=hidden",
            marks="dense:17:inputs=trunk",
            y="data:array=y:shape=1x1x7",
            z="data:array=z:shape=1x1x17",
            main="cross_entropy:inputs=logits,y:coefficient=0.7:top_k=2",
            rebuild="squared_error:inputs=back,x:coefficient=2",
            mark="binary_cross_entropy:inputs=marks,z:coefficient=-0.3",
            again="squared_error:inputs=logits,y:coefficient=0.1",
        )
    ),
    "inner_targets": Case(
        network(
            x="data:shape=4x4x3",
            stage="conv:7:3:lr_scale=0",
            code="conv:17:3:2",
            back="deconv:7:4:2",
            moving="conv:7:3:inputs=x",
            guess="dense:7:inputs=code",
            teacher="dense:7:inputs=moving",
            soft="softmax",
            fixed="squared_error:inputs=back,stage",
            both="squared_error:inputs=back,moving:border=1",
            taught="cross_entropy:inputs=guess,soft:smoothing=0.1:class_weights=1,2,0,1,3,0.5,1",
            binary="binary_cross_entropy:inputs=guess,soft",
        )
    ),
}

LOSSES = {
    "smoothing": simple("1x1x17", "dense:100", "cross_entropy:smoothing=0.2:top_k=30"),
    "class_weights": simple("1x1x17", "dense:3", "cross_entropy:class_weights=0.2,3,1"),
    "equal_logits": simple("1x1x3", "dense:3:init_scale=0:init_bias=0", "cross_entropy:top_k=2"),
    "binary": simple("3x5x3", "conv:7:3:init_scale=9", "binary_cross_entropy"),
    "border": simple("7x6x3", "conv:17:3 sigmoid", "squared_error:border=2"),
}

DATA = {
    "mean_crop_flip": classifier("9x11x3:normalize=mean:crop=6:flip=true", "conv:7:3 relu dense:3"),
    "standard_shift": classifier(
        "5x6x7:normalize=standard:shift=2", "dense:17 relu dense:3", floats=True
    ),
    "paired_windows": Case(
        network(
            x="data:shape=8x7x1:crop=5:shift=1:flip=true:alternate=true:normalize=standard",
            conv="conv:3:3",
            y="data:array=y:shape=8x7x3:crop=5:shift=1:flip=true:alternate=true",
            cost="squared_error:inputs=conv,y",
        )
    ),
}

# Large enough for workers to share every layer.
LARGE = {
    "large_dense": classifier(
        "28x28x1", "dense:300 relu dense:260 relu dense:10", batch_size=64, kinked=True
    ),
    "large_conv": classifier(
        "16x16x3",
        "conv:32:3 relu conv:32:3 relu maxpool:2 conv:70:5 avgpool:3:2:ceil=true "
        "dense:100 tanh dense:10",
        batch_size=64,
        kinked=True,
    ),
    "large_packed_gradient": simple(
        "4x4x3", "conv:33:1 tanh conv:128:3 tanh conv:2:1", batch_size=6
    ),
    "large_autoencoder": simple(
        "16x16x3",
        "conv:16:4:2 relu conv:32:4:2 relu deconv:16:4:2 tanh deconv:3:4:2",
        batch_size=32,
        kinked=True,
    ),
    "large_random": classifier(
        "20x20x3:normalize=mean:crop=16:flip=true",
        "conv:32:3 batchnorm tanh dropout:0.2 lrn:5:alpha=1 avgpool:2 local:17:3:2 gelu "
        "dense:300 batchnorm dropout dense:10",
        batch_size=64,
        rate=0.01,
    ),
}

ESSENTIAL = WEIGHTED | SPATIAL | NORMALIZING | BRANCHED | LOSSES | DATA | gathered("CASES")
ESSENTIAL["activations"] = EVERY_ACTIVATION
CASES = ESSENTIAL | ACTIVATIONS | LARGE
