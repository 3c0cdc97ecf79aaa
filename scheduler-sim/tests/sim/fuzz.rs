//! Extreme and damaged objects, from their decoding to the packing of their pods.

use fastrand::Rng;
use serde_json::Value;
use tidewater_sim::packing::{Class, Demand, Menu, Packer, TemplateNode};
use tidewater_sim::wire::{Kind, Object};
use tidewater_sim::{NodeId, Snapshot};

use crate::generate;
use crate::mutate::{damage, for_seeds, stretch};

fn any_cluster(rng: &mut Rng) -> Vec<(Kind, Value)> {
    let generate = if rng.bool() { generate::cluster } else { generate::soft::cluster };
    let with_kind = |object: Value| Some((Kind::from_name(object["kind"].as_str()?)?, object));
    generate(rng.u64(..), 10).into_iter().filter_map(with_kind).collect()
}

/// From text, as a watch does.
fn decode(kind: Kind, object: &Value) -> serde_json::Result<Object> {
    kind.decode(&mut serde_json::Deserializer::from_str(&object.to_string()))
}

/// Asks everything that a plan asks. Tests are built with overflow checks, so a wrong sum panics.
fn exercise(objects: Vec<Object>) {
    let mut snapshot = Snapshot::from_iter(objects.iter().cloned());
    let nodes: Vec<NodeId> = snapshot.nodes().map(|(id, _)| id).collect();
    let pods: Vec<_> = snapshot.pods().map(|pod| pod.replacement()).collect();
    let free: Vec<_> = nodes.iter().map(|id| snapshot.free(*id).clone()).collect();

    let before = snapshot.checkpoint();
    for (pod, node) in pods.iter().zip(nodes.iter().cycle()) {
        let probe = snapshot.probe(pod);
        assert!(snapshot.rejections(&probe, *node).iter().all(|rejection| !rejection.to_string().is_empty()));
        assert_eq!(
            snapshot.best_nodes(pod, &probe, &nodes).is_empty(),
            !nodes.iter().any(|id| snapshot.fits(&probe, *id))
        );
        snapshot.place(pod, *node);
    }
    snapshot.rollback(before);
    assert!(nodes.iter().map(|id| snapshot.free(*id)).eq(&free), "a rollback restores the free room");

    let classes = snapshot.classify(&pods).into_iter().map(|(probe, pods)| Class { probe, pods });
    let mut packer = Packer::new(snapshot.clone(), Demand::new(classes));
    for id in nodes {
        packer.fill_new(
            &TemplateNode::new(snapshot.node(id).clone(), |node| snapshot.daemon_pods_for(node)),
            &mut Menu::default(),
            |_| true,
        );
        packer.fill(id);
    }
    drop(packer);

    for object in objects {
        snapshot.delete(object.kind(), &object.key());
    }
    assert_eq!(snapshot.pods().count() + snapshot.nodes().count(), 0);
}

#[test]
fn extreme_values_decode_can_be_saved_and_overflow_nothing() {
    for_seeds(40, |rng| {
        let rarity = [2, 6, 20][rng.usize(..3)];
        let stretched = any_cluster(rng).into_iter().map(|(kind, mut manifest)| {
            stretch(&mut manifest, rarity, rng);
            let object = decode(kind, &manifest).unwrap_or_else(|error| panic!("{error}: {manifest}"));
            let saved = serde_json::to_string(&object).expect("an object can be written");
            assert_eq!(serde_json::from_str::<Object>(&saved).ok().as_ref(), Some(&object), "{saved}");
            object
        });
        exercise(stretched.collect());
    });
}

#[test]
fn a_damaged_object_is_refused_or_used_without_a_panic() {
    for_seeds(40, |rng| {
        let survivors = any_cluster(rng).into_iter().filter_map(|(kind, mut manifest)| {
            damage(&mut manifest, rng);
            decode(kind, &manifest).ok()
        });
        exercise(survivors.collect());
    });
}
