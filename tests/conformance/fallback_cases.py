"""Nodes of every operator that `onnx.reference` runs, or would run wrongly but for our kernel."""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.support.models import ints, normal

ML = "ai.onnx.ml"


class Case(NamedTuple):
    op: str
    inputs: tuple
    attributes: dict
    outputs: int
    domain: str
    opsets: range


def cases(op, *inputs, outputs=1, domain="", opsets=range(1, 1000), **choices):
    """One for each combination of attributes. None, among a list of choices, is the default."""
    for values in itertools.product(*choices.values()):
        attributes = {k: v for k, v in zip(choices, values, strict=True) if v is not None}
        yield Case(op, inputs, attributes, outputs, domain, opsets)


def _floats(*values):
    return np.array(values, np.float32)


def _since(opset):
    return range(opset, 1000)


X, IMAGE, SIZE = normal(2, 3, 4), normal(2, 3, 6, 7), np.array(9)
TERMS = normal(3), normal(3, seed=1), normal(3, seed=2), normal(3, seed=3) ** 2
ROIS = _floats([0.5, 1, 4.2, 5], [-2, -1, 3, 9], [2, 2, 2.3, 2.1], [20, 20, 30, 30])
LABELS, REPEATS = ints([0, 2, 1, 1], [2, 2, 0, 1]), _floats([2, 1, 2], [0, 3, 0], [2, 1, 2])
PEAKS = np.random.default_rng(0).permutation(18)[:8].reshape(1, 2, 2, 2)
REDUCTIONS = [None, "none", "sum"]
POST_TRANSFORMS = [None, "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
ROWS = np.round(normal(12, 2) * 2) / 2  # some lie on a tree's threshold
TREES = {
    "nodes_treeids": [[0, 0, 0, 1, 1, 1]],
    "nodes_nodeids": [[0, 1, 2, 0, 1, 2]],
    "nodes_featureids": [[0, 0, 0, 1, 0, 0]],
    "nodes_modes": [["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"]],
    "nodes_values": [[0.5, 0.0, 0.0, -0.5, 0.0, 0.0]],
    "nodes_truenodeids": [[1, 0, 0, 1, 0, 0]],
    "nodes_falsenodeids": [[2, 0, 0, 2, 0, 0]],
}


def _leaves(prefix, ids):
    """Each leaf has a weight for each of `ids`. The weights are all positive, or of both signs."""
    columns = zip(*itertools.product((0, 1), (1, 2), ids), strict=True)
    names = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids"))
    leaves = {name: [column] for name, column in zip(names, columns, strict=True)}
    weights = np.resize([-0.4, 0.6, 0.05, -0.3, 0.2], 4 * len(ids))
    return TREES | leaves | {f"{prefix}_weights": [abs(weights).tolist(), weights.tolist()]}


def _tensor(values, dtype=np.float32):
    return [numpy_helper.from_array(np.array(values, dtype))]


# fmt: off
CASES = [
    *cases("AffineGrid", normal(2, 2, 3), ints(2, 1, 3, 4), align_corners=[None, 1]),
    *cases("AffineGrid", normal(2, 3, 4), ints(2, 1, 2, 3, 4), align_corners=[None, 1]),
    *cases("BatchNormalization", IMAGE, *TERMS, outputs=5, opsets=range(14), momentum=[None, 0.5]),
    *cases("BatchNormalization", IMAGE, *TERMS, outputs=3, opsets=_since(14), training_mode=[1],
           momentum=[None, 0.5]),
    *cases("BitCast", X, to=[TensorProto.INT32]),
    *(c for op in ("BlackmanWindow", "HammingWindow", "HannWindow")
      for c in cases(op, SIZE, periodic=[None, 0])),
    *cases("CausalConvWithState", X, normal(3, 1, 3), outputs=2, activation=[None, "silu"]),
    *cases("CausalConvWithState", X, normal(3, 1, 3), normal(3), normal(2, 3, 2), outputs=2),
    *cases("CenterCropPad", IMAGE, ints(3, 10), axes=[[2, 3], [-1, 1]]),
    *cases("Col2Im", normal(1, 8, 12), ints(4, 5), ints(2, 2)),
    *cases("Col2Im", normal(1, 8, 6), ints(4, 5), ints(2, 2), strides=[[2, 2]],
           pads=[[1, 0, 0, 1]], dilations=[[2, 1]]),
    *cases("DFT", normal(2, 5, 4, 2), inverse=[None, 1]),
    *cases("DFT", normal(2, 5, 4, 1), SIZE, onesided=[None, 1]),
    *cases("DFT", normal(2, 5, 4, 2), opsets=range(20), axis=[2, -2]),
    *cases("DFT", normal(2, 5, 4, 2), None, np.array(1), opsets=_since(20)),
    *cases("DeformConv", IMAGE, normal(2, 3, 2, 2), normal(2, 8, 5, 6)),
    *cases("DeformConv", normal(1, 4, 5, 5), normal(4, 2, 2, 2), normal(1, 16, 3, 3), normal(4),
           normal(1, 8, 3, 3), group=[2], offset_group=[2], strides=[[2, 2]], pads=[[1, 0, 0, 1]]),
    *cases("Det", normal(2, 3, 3)),
    *cases("EyeLike", normal(3, 4), k=[None, 1, -1], dtype=[None, TensorProto.INT64]),
    *cases("Hardmax", X, axis=[None, 0, 1, -1]),
    *cases("LinearAttention", normal(1, 3, 8), normal(1, 3, 4), normal(1, 3, 4, seed=1), outputs=2,
           q_num_heads=[2], kv_num_heads=[1], update_rule=["linear"], scale=[None, 0.3]),
    *cases("LinearAttention", *(normal(1, 3, 8, seed=n) for n in range(3)), normal(1, 2, 4, 4),
           -normal(1, 3, 2) ** 2, normal(1, 3, 2), outputs=2, q_num_heads=[2], kv_num_heads=[2]),
    *cases("MaxUnpool", normal(1, 2, 2, 2), PEAKS, kernel_shape=[[2, 2]], strides=[None, [2, 2]]),
    *cases("MaxUnpool", normal(1, 2, 2, 2), PEAKS, ints(1, 2, 5, 5), kernel_shape=[[2, 2]],
           strides=[[2, 2]]),
    *cases("MeanVarianceNormalization", IMAGE, opsets=_since(9), axes=[None, [1, 2, 3]]),
    *(c for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
      for weights in ((), (TERMS[3],))
      for c in cases(op, X, LABELS, *weights, reduction=REDUCTIONS, ignore_index=[None, 1])),
    *cases("SoftmaxCrossEntropyLoss", X, LABELS, outputs=2),
    *cases("MelWeightMatrix", *map(np.array, (8, 64, 8000)), *map(np.float32, (20, 3800))),
    *cases("OptionalGetElement", X, opsets=_since(18)),
    *cases("OptionalHasElement", X, opsets=_since(18)),
    *cases("Resize", IMAGE, _floats(), _floats(1, 1, 1.5, 0.6), opsets=range(11, 13),
           coordinate_transformation_mode=["tf_half_pixel_for_nn"]),
    *cases("ReverseSequence", X, ints(1, 2, 0)),
    *cases("ReverseSequence", X, ints(2, 3), batch_axis=[0], time_axis=[1]),
    *cases("RoiAlign", IMAGE, ROIS, ints(0, 1, 1, 0), mode=["max"], output_height=[2],
           output_width=[3], sampling_ratio=[None, 2], spatial_scale=[None, 0.5]),
    *cases("Shrink", X, lambd=[None, 1.0], bias=[None, 0.3]),
    *cases("TensorScatter", X, normal(2, 2, 4), ints(1, 0)),
    *cases("TensorScatter", X, normal(2, 2, 4), ints(2, 1), mode=["circular"]),
    *cases("TfIdfVectorizer", LABELS, mode=["TF", "IDF", "TFIDF"], min_gram_length=[1, 2],
           max_gram_length=[2], max_skip_count=[0, 1], ngram_counts=[[0, 2]],
           ngram_indexes=[[0, 1, 2, 3], [3, 1, 0, 2]], pool_int64s=[[1, 2, 2, 1, 0, 1]],
           weights=[None, [0.5, 2.0, 3.0, 4.0]]),
    *cases("Unique", REPEATS, outputs=4, axis=[None, 0, -1], sorted=[None, 0]),
    *cases("ArrayFeatureExtractor", ROWS, ints(1, 0, 1), domain=ML),
    *cases("ArrayFeatureExtractor", normal(4), ints(3, 0), domain=ML),
    *cases("Binarizer", ROWS, domain=ML, threshold=[None, 0.5]),
    *cases("FeatureVectorizer", ROWS, normal(12, 3), domain=ML, inputdimensions=[[2, 3], [3, 2]]),
    *cases("Imputer", _floats([1, np.nan], [0, 2]), domain=ML, replaced_value_float=[None, np.nan],
           imputed_value_floats=[[7.0], [7.0, 8.0]]),
    *cases("Imputer", LABELS, domain=ML, replaced_value_int64=[None, 2],
           imputed_value_int64s=[[7]]),
    *cases("LinearRegressor", ROWS, domain=ML, targets=[2], coefficients=[normal(4).tolist()],
           intercepts=[None, [0.1, 0.2]], post_transform=POST_TRANSFORMS),
    *cases("LinearClassifier", LABELS[:, :2], outputs=2, domain=ML, classlabels_ints=[[5, 3]],
           coefficients=[normal(4).tolist()], intercepts=[[0.1, 0.2]]),
    *cases("Normalizer", ROWS, domain=ML, norm=[None, "L1", "L2"]),
    *cases("Normalizer", LABELS, domain=ML, norm=[None, "L1", "L2"]),
    *cases("Scaler", ROWS, domain=ML, offset=[[0.5, 1.0]], scale=[[2.0, 3.0]]),
    *cases("Scaler", LABELS, domain=ML, offset=[[0.5]], scale=[[0.3]]),
    *cases("SVMRegressor", ROWS, domain=ML, kernel_type=["LINEAR", "POLY", "RBF", "SIGMOID"],
           kernel_params=[[0.5, 0.1, 2.0]], n_supports=[2], support_vectors=[normal(4).tolist()],
           coefficients=[[0.8, -0.5]], rho=[[0.1]], one_class=[None, 1]),
    *cases("LabelEncoder", ints(0, 2, 1), domain=ML, opsets=_since(2), keys_int64s=[[1, 2]],
           values_floats=[[0.5, 7.0]], default_float=[None, 3.0]),
    *cases("LabelEncoder", _floats(0.5, 2, np.nan), domain=ML, opsets=_since(2),
           keys_floats=[[0.5, np.nan]], values_int64s=[[4, 7]], default_int64=[None, 3]),
    *cases("LinearClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[5, 3, 9]],
           coefficients=[normal(6).tolist()], intercepts=[[0.1, 0.0, -0.2]],
           post_transform=POST_TRANSFORMS),
    *cases("LinearClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[5, 3]],
           coefficients=[[0.7, -0.4]], intercepts=[[0.1]], post_transform=POST_TRANSFORMS),
    *cases("LinearClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[5, 3]],
           coefficients=[[-0.7, 0.4, 0.7, -0.4]], intercepts=[[-0.1, 0.1]],
           post_transform=POST_TRANSFORMS),
    *cases("OneHotEncoder", LABELS, domain=ML, cats_int64s=[[2, 0]]),
    *cases("SVMClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[5, 3, 9]],
           kernel_type=["LINEAR", "POLY", "RBF", "SIGMOID"], kernel_params=[[0.5, 0.1, 2.0]],
           vectors_per_class=[[1, 1, 1]], support_vectors=[normal(6).tolist()],
           coefficients=[normal(6, seed=1).tolist()], rho=[[0.1, 0.2, -0.3]]),
    *cases("SVMClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[5, 3], [0, 1]],
           kernel_type=["RBF"], kernel_params=[[0.5, 0.1, 2.0]], vectors_per_class=[[1, 1]],
           support_vectors=[normal(4).tolist()], coefficients=[[0.8, -0.8]], rho=[[0.1]],
           post_transform=[None, "LOGISTIC"]),
    *cases("SVMClassifier", ROWS, outputs=2, domain=ML, classlabels_ints=[[0, 1]],
           kernel_type=["RBF"], kernel_params=[[0.5, 0.1, 2.0]], vectors_per_class=[[1, 1]],
           support_vectors=[normal(4).tolist()], coefficients=[[0.8, -0.8]], rho=[[0.1]],
           prob_a=[[-2.0]], prob_b=[[0.1]]),
    *cases("TreeEnsembleClassifier", ROWS, outputs=2, domain=ML, opsets=range(5),
           classlabels_int64s=[[5, 3, 9]], post_transform=POST_TRANSFORMS,
           **_leaves("class", [0, 1, 2])),
    *cases("TreeEnsembleClassifier", ROWS, outputs=2, domain=ML, opsets=range(5),
           classlabels_int64s=[[0, 1]], post_transform=[None, "LOGISTIC"],
           base_values=[None, [0.1]], **_leaves("class", [0])),
    *cases("TreeEnsembleRegressor", ROWS, domain=ML, opsets=range(5), n_targets=[2],
           aggregate_function=[None, "AVERAGE", "MIN", "MAX"], base_values=[None, [1.0, 2.0]],
           **_leaves("target", [0, 1])),
    *cases("TreeEnsembleRegressor", ROWS, domain=ML, opsets=range(5), n_targets=[1],
           aggregate_function=["MIN", "MAX"], post_transform=[None, "LOGISTIC"],
           **_leaves("target", [0])),
    *cases("TreeEnsembleClassifier", LABELS, outputs=2, domain=ML, opsets=range(5),
           classlabels_int64s=[[5, 3, 9]], **_leaves("class", [0, 1, 2])),
    *cases("TreeEnsembleRegressor", np.where(ROWS == 1, np.nan, ROWS), domain=ML, opsets=range(5),
           n_targets=[1], nodes_missing_value_tracks_true=[None, [1, 0, 0, 0, 0, 0]],
           **_leaves("target", [0])),
    *cases("TreeEnsembleRegressor", ROWS, domain=ML, opsets=range(3, 5), n_targets=[1],
           base_values_as_tensor=_tensor([2.0]), **_leaves("target", [0])),
    *cases("TreeEnsembleClassifier", ROWS, outputs=2, domain=ML, opsets=range(3, 5),
           classlabels_int64s=[[5, 3, 9]], base_values_as_tensor=_tensor([0.3, 0, -0.2]),
           **_leaves("class", [0, 1, 2])),
    *cases("TreeEnsemble", ROWS, domain=ML, n_targets=[2], aggregate_function=[None, 0, 2, 3],
           post_transform=[None, 1, 2], tree_roots=[[0, 1]], nodes_featureids=[[0, 1]],
           nodes_modes=_tensor([0, 3], np.uint8), nodes_splits=_tensor([0.5, -0.5]),
           nodes_truenodeids=[[0, 2]], nodes_falsenodeids=[[1, 3]], nodes_trueleafs=[[1, 1]],
           nodes_falseleafs=[[1, 1]], leaf_targetids=[[0, 1, 1, 0]],
           leaf_weights=_tensor([0.1, 0.6, -0.2, 0.3])),
]
# fmt: on
