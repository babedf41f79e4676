//! With the `disable-regions` feature, regions are nothing.
#![cfg(feature = "disable-regions")]

#[test]
fn a_region_evaluates_and_records_nothing() {
    fn name() -> String {
        panic!("the name was evaluated")
    }
    pmcount::region!("literal");
    pmcount::region!(name());
    pmcount::Region::begin("guard").end();
    assert_eq!(pmcount::report().regions(), []);
}
