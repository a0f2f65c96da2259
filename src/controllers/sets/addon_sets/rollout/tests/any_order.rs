//! Random orders of events.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::model::{Happening, Model};
use crate::api::outfitter::addon_ledger::Phase;

fn step() -> impl Strategy<Value = Happening> {
    let cluster = || 0_u8..9;
    let seldom = || prop::bool::weighted(0.3);
    let health = prop::option::weighted(0.8, prop::bool::weighted(0.95));
    prop_oneof![
        2 => (1_u8..9).prop_map(Happening::Edit),
        1 => Just(Happening::Retry),
        20 => Just(Happening::Decide),
        60 => (cluster(), health).prop_map(|(number, healthy)| Happening::Visit(number, healthy)),
        2 => (cluster(), 0_usize..3).prop_map(|(number, stage)| Happening::Join(number, stage)),
        1 => cluster().prop_map(Happening::Leave),
        3 => (cluster(), seldom()).prop_map(|(number, down)| Happening::Cut(number, down)),
        2 => (cluster(), seldom()).prop_map(|(number, paused)| Happening::Pause(number, paused)),
        3 => (cluster(), seldom()).prop_map(|(number, closed)| Happening::Close(number, closed)),
        10 => prop::bool::weighted(0.9).prop_map(Happening::Answer),
        10 => Just(Happening::Promote),
        1 => Just(Happening::RollBack),
        2 => Just(Happening::Restart),
        10 => (1_i64..200).prop_map(Happening::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(5),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_events_breaks_a_rule_and_a_good_revision_then_reaches_everyone(
        steps in prop::collection::vec(step(), 0..500),
        max_concurrent in 1_usize..4,
        max_failures in 0..2,
        is_guarded in any::<bool>(),
        has_past in any::<bool>(),
        on_failure in prop::sample::select(&["Halt", "Rollback"][..]),
    ) {
        let rollout = json!({
            "maxConcurrent": max_concurrent,
            "maxFailures": max_failures,
            "onFailure": on_failure,
            "isGuarded": is_guarded,
        });
        let mut model = Model::new([2, 2, 4], rollout);
        for content in [1, 2].into_iter().filter(|_| has_past) {
            model.roll(content, |_, _| true);
        }
        for step in steps {
            model.take(step);
        }
        prop_assert!(model.most_at_once() <= max_concurrent);

        for number in 0..11 {
            if number >= 9 {
                model.take(Happening::Join(number, usize::from(number % 9)));
            }
            model.take(Happening::Cut(number, false));
            model.take(Happening::Pause(number, false));
            model.take(Happening::Close(number, false));
        }
        let outcome = model.roll(0, |_, _| true);
        prop_assert_eq!(outcome, ("0".repeat(model.members.len()), Phase::Completed));
    }
}
