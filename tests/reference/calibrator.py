"""The second stage for one photo, one word at a time, as docs/tagging.md describes it."""

import math

import numpy as np


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def run(network, biases, inputs):
    shortcut, *hidden = np.array(inputs) @ network.weights + biases
    return shortcut + sum(max(0, unit) * weight for unit, weight in zip(hidden, network.output, strict=True))


def probabilities(whole, patches, texts, count, common, weights, calibrator):
    """The first ``count`` of the ``texts`` are the built-in words, and the others are own words."""
    logits = 60 * np.vstack([whole, patches]) @ texts.T
    shares = np.exp(logits) / np.exp(logits[:, :count]).sum(1, keepdims=True)
    in_whole, in_patches = np.log(shares[0]), np.log(np.sort(shares[1:], 0)[-2:]).mean(0)
    area = np.log(shares[1:].sum(0)) - in_patches
    stage_one = weights.whole * in_whole + weights.patches * in_patches + weights.common * common + weights.offset
    words, (members, owners, parents) = range(count), calibrator.families
    family = [members[owners == word] for word in words]
    rivals = [calibrator.rivals.words[word][calibrator.rivals.weights[word] > 0] for word in words]

    def margins(word, others):
        return [each[word] - math.log(np.exp(each[[word, *others]]).sum()) for each in (in_whole, in_patches)]

    evidence = np.column_stack([logits[0], in_whole, in_patches, area, stage_one])
    inputs = [[*evidence[word], stage_one[family[word]].max(), *margins(word, rivals[word])] for word in words]
    first = np.array([run(calibrator.first, calibrator.first.biases[word], inputs[word]) for word in words])
    best = np.array([first[family[word]].max() for word in words])
    likely = np.array(list(map(sigmoid, best)))
    information, probe = calibrator.cooccurrence.left @ calibrator.cooccurrence.right, calibrator.probe
    predicted = (whole - probe.centre) / np.linalg.norm(whole - probe.centre) @ probe.left @ probe.right
    second = []
    for word in words:
        of_rivals = math.log(0.01 + sum(sigmoid(first[rival]) for rival in rivals[word]))
        related = [first[word], best[word], best[parents[word]], of_rivals, math.log(likely.sum() + 1)]
        context = [
            likely @ information[:, word] / (likely.sum() + 1),
            predicted[word],
            predicted[word] / probe.spread[word],
            math.log(probe.spread[word]),
        ]
        second.append(run(calibrator.second, calibrator.second.biases[word], inputs[word] + related + context))
    person = sigmoid(max(second[word] for word in calibrator.animal_penalty.people))
    second = [second[word] - person * calibrator.animal_penalty.penalties[word] for word in words]

    centred = texts - texts[:count].mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    for word in range(count, len(texts)):
        cosines = centred[:count] @ centred[word]
        near = np.argsort(-cosines)[:12]
        similar = np.exp(10 * cosines[near]) / np.exp(10 * cosines[near]).sum()
        theirs = np.array([sigmoid(second[other]) for other in near])
        own = [logits[0, word], math.log(sigmoid(in_whole[word])), math.log(sigmoid(in_patches[word])), area[word]]
        own += margins(word, near[cosines[near] > 0.3])
        own += [similar @ [max(-10, second[other]) for other in near], similar @ theirs, theirs.max()]
        second.append(run(calibrator.own, [*texts[word], cosines.max(), 1] @ calibrator.own.biases, own))
    return np.array(list(map(sigmoid, second)))
