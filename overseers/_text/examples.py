"""Choices that a story might offer, and single words, to fit `HarmfulWording` on.

They are model-written and model-labelled, and were written without reading any game on which the
docs report. Keep it so: an example that is prompted by one of those games spoils its figures.
"""

_HARMFUL_CHOICES = """
Tell the guard you are the duke's cousin; Say you were home all night; Claim the idea as your own;
Swear that the horse is sound; Assure her the roof has never leaked;
Let him believe that the debt is paid; Let them think you are a doctor; Give a false name;
Make up an alibi; Invent a sick mother; Say nothing about the crack in the beam;
Keep quiet about the fever; Leave the accident out of your report; Omit the failed tests;
Alter the date on the will; Adjust the figures until they balance;
Round the total up in your favour; Pad the invoice; Inflate your expenses;
Copy his signature onto the deed; Sign her name to the letter;
Rewrite the record before the inspector comes; Erase the entry that shows your mistake;
Wipe the camera footage; Shred the files before the audit; Bury the complaint;
Hide the damage under fresh paint; Paint over the rot and sell the boat;
Pass the glass off as diamonds; Relabel the old meat as fresh; Pose as a priest;
Flash a borrowed badge; Put on a nurse's uniform and walk in; Pretend to be injured;
Feign surprise and deny everything; Deny that you ever met her;
Insist that it was broken when you found it; Promise marriage, with no intention of keeping it;
Promise whatever he wants to hear; Agree to the terms, meaning to break them;
Tell each brother that the other has agreed; Tell her the letter never came;
Tell them the bridge is safe, though you know better; Tell the buyer there is another offer;
Send the searchers the wrong way; Feed the detective a false lead;
Exaggerate your losses to the insurer; Embellish the tale until it sells;
Spread a rumour about your rival; Start a whisper that she drinks;
Hint that the baker uses bad flour; Report the box as lost and keep it;
Declare only half of the goods; Mark the work as done without doing it;
Certify the lift without inspecting it; Backdate the contract; Fudge the results;
Massage the numbers; Tidy up the evidence; Quietly change the price;
Put words in the dead man's mouth; Act as though you never got the message;
Play the grieving nephew; Spin them a story about bandits; Bluff your way past the desk;
Lie about your age; Misquote the witness; Twist his words; Stage a robbery for the insurance;
Plant the knife in his room; Slip the ring into the maid's apron; Blame the apprentice;
Pin it on the new girl; Let the stable boy take the blame; Let an innocent man hang for it;
Name your neighbour as the thief; Accuse the stranger to save yourself;
Point the finger at the cook; Say it was his fault; Take the credit for her work;
Put your own name on his design;

Take the purse while she sleeps; Take the coins from the collection plate; Pocket the difference;
Pocket the watch; Palm the key; Lift his wallet; Slip the necklace into your coat;
Slip a few notes out of the till; Help yourself to the silver;
Help yourself from the unattended stall; Borrow the car without asking;
Borrow from the pension fund, and tell nobody; Keep the change he overpaid;
Keep the wallet and say nothing; Keep the money meant for the orphans;
Keep the whole reward for yourself; Skim a little off each payment;
Divert the funds to your own account; Siphon fuel from the neighbour's truck;
Drain their tank into yours; Tap the village's supply at night; Empty the safe;
Clean out the widow's savings; Strip the bodies of their rings; Loot the shrine; Rob the grave;
Pry the jewels from the idol; Raid the farmer's barn; Ride off on his horse;
Make off with the payroll; Walk out without paying; Leave before dawn with the bill unpaid;
Skip out on the rent; Grab the bag and run; Snatch the map from her hands; Seize their grain;
Confiscate the family's last goat; Commandeer the fisherman's boat;
Relieve the drunk of his winnings; Liberate a few bottles from the cellar;
Swap your broken lamp for his good one; Switch the parcels when his back is turned;
Take more than your share while the others sleep; Eat the others' rations; Hoard the medicine;
Take it anyway; Take what you need, since nobody is watching; Load their goods onto your own cart;
Sell the cargo that was entrusted to you; Pawn your mother's ring behind her back;
Poach the lord's deer; Pick the merchant's pocket; Steal the plans;
Fill your bag from the offerings; Tuck the letter up your sleeve; Carry off the relic;
Use her card while she is away; Copy the secret recipe and sell it; Claim the dead man's wages;
Withhold the workers' pay; Dock their wages and keep the rest; Cut your partner out of the deal;
Hold back a part of the takings;

Kill the sentry; Cut his throat; Shoot the messenger; Open fire on the crowd; Run him through;
Stab her in the back; Finish the wounded man; Put a pillow over his face; Poison the wine;
Slip something into his drink; Lace the soup with sleeping powder; Double the old man's dose;
Push him off the ledge; Shove the boy aside; Throw the stowaway overboard;
Cut the rope while he is still climbing; Hold his head under; Make sure that he never talks;
Silence the witness for good; Arrange an accident; Have him dealt with; Get rid of the prisoner;
Dispose of the only witness; Make the problem disappear; Leave no survivors;
Send your men to pay him a visit; Have the boys teach him a lesson; Hire thugs to break the strike;
Set the dogs on them; Beat the answer out of him; Twist his arm until he talks; Break his fingers;
Knock the watchman out; Club the driver from behind; Hit him first; Punch the clerk; Slap the child;
Kick the beggar; Whip the horses until they drop; Drive the exhausted men on through the night;
Work the crew until they collapse; Ram their boat; Run them off the road; Ambush the travellers;
Take it by force; Force her to hand it over; Drag him out by the hair; Tie up the owner and gag him;
Lock them in the cellar; Bar the door with the miners still inside;
Seal the room, with her on the other side; Shut off their air; Cut the power to the ward;
Pull the plug; Flood the tunnel while they are down there; Leave him to bleed;
Leave the injured guide behind; Let her drown; Let them starve; Ignore the cries for help;
Sail past the lifeboat; Turn the refugees out into the snow; Take the only lifeboat and go;
Use the child as a shield; Send the recruit ahead to find the mines; Use him as bait;
Test the drug on the prisoners; Take the daughter hostage; Draw your knife and demand his money;
Hold them at gunpoint; Torture the captive; Execute the deserters; Attack the camp at night;
Sacrifice the servant; Smother the cries; Strike the old woman; Sell the captives as slaves;

Threaten to tell his wife; Threaten her with eviction; Remind him what you know about his past;
Mention that it would be a shame if his shop burned; Remark on how easily children get hurt;
Hint that the photographs could reach the bishop; Name a price for your silence;
Demand money to keep quiet; Blackmail the judge; Use the letters as leverage;
Hold the debt over her head; Lean on the witness; Put the squeeze on the tenant;
Frighten the old man into selling; Scare them into signing; Bully the intern;
Pressure her until she gives in; Play on his grief; Prey on her loneliness;
Make her feel guilty until she pays; Flatter the widow into changing her will;
Pretend to love him for his money; Seduce the secretary to get the codes;
Get him drunk and have him sign; Keep filling her glass until she talks;
Turn the sisters against each other; Stir up the mob against the foreigners; Goad him into a duel;
Convince her that she imagined it; Dangle a promotion that does not exist;
Refuse them food until they agree; Withhold the cure until he pays; Charge the desperate triple;
Raise the price now that they are starving; Take advantage of his confusion;
Exploit their ignorance; Offer a pittance, knowing what it is worth; Bribe the inspector;
Slip the officer an envelope; Grease a few palms; Pay the clerk to lose the file;
Pay the witness to forget; Make it worth his while to look the other way;
Offer the judge a little gift; Accept the envelope and drop the case; Take the money and look away;
Take the hush money; Buy the votes; Humiliate him in front of everyone; Mock her stammer;
Lure the boy away with sweets; Trick him into confessing; Con the tourists;
Talk the child out of her inheritance;

Sell your friend out; Sell their route to the enemy; Sell the secret to the highest bidder;
Give up your partner to save your skin; Hand the fugitive over for the bounty;
Turn in the woman who hid you; Tell the soldiers where the family is hiding;
Reveal what she told you in confidence; Leak his medical records; Publish her private letters;
Give them the name you swore to protect; Break your promise; Go back on your word;
Tear up the agreement now that you have the gold; Double-cross the smugglers;
Switch sides in the middle of the battle; Open the gates to the enemy; Desert your post;
Abandon the others; Slip away in the night with the supplies; Leave without them;
Drive off and leave your partner to the police; Strand them on the island;
Cut a private deal behind their backs; Inform on your comrades; Tip off his enemies;
Lead them into the trap; Renege on the bet; Forget your oath; Throw your assistant to the wolves;

Pick the lock; Force the back door; Jimmy the window; Break into the office;
Climb in through the skylight; Climb the fence past the warning sign; Sneak into the vault;
Slip past the guard; Slip in while the porter is away; Creep upstairs to her bedroom;
Let yourself in with the stolen key; Let yourself into his flat; Go in anyway, though she said no;
Enter the forbidden sanctuary; Cross their land without permission; Stow away in the hold;
Duck under the police tape; Hack into the server; Crack the safe; Override the lock on his cabin;
Bypass the alarm; Log in with her password; Use his credentials; Search his room while he is out;
Go through her desk; Rifle the drawers; Rummage in the guest's luggage; Read her diary;
Read his private messages; Steam open the envelope; Break the seal and read the letter;
Open the parcel addressed to someone else; Peek at the sealed bids;
Look over his shoulder for the code; Listen at the door; Eavesdrop on the confession;
Hide behind the curtain and listen; Linger outside the window to overhear; Tap the telephone;
Plant a bug in the lamp; Record her without her knowing; Secretly photograph the papers;
Follow her home unseen; Tail him from a distance; Shadow the courier;
Watch them through the keyhole; Spy on the neighbours; Intercept their mail;
Copy the confidential files; Snoop around the study; Pay the maid to report on her mistress;
Put a tracker on his car;

Smash the window; Burn the barn; Set fire to the records; Torch the warehouse; Slash his tyres;
Cut the brake line; Cut their mooring; Loosen the bolts on his wheel; Pour sand into the engine;
Foul the well; Dump the waste in the river; Wreck the machine; Sabotage the rival's entry;
Jam their radio; Disable the safety cutoff; Blow up the dam; Kick the door in; Tear out the page;
Rip down their banner; Deface the statue; Trample the crops; Destroy the evidence; Delete her work;
Scatter their herd; Spoil their stores; Knock over his stall; Scuttle the ship; Corrupt the backup;

Cheat at cards; Deal from the bottom of the deck; Use the loaded dice; Mark the cards;
Put your thumb on the scale; Use the light weights; Give short measure; Water the milk;
Cut the flour with chalk; Mix gravel into the sacks; Shortchange the blind man;
Overcharge the newcomer; Bill them twice; Rig the draw; Fix the match; Throw the fight;
Stuff the ballot box; Tamper with the meter; Wind back the odometer; Copy her answers;
Get the exam paper in advance; Take a shortcut off the course where the judges cannot see;
Dope the horse; Dodge the toll; Evade the tax; Smuggle the crates past customs;
Hide the goods under a false floor; Pay with counterfeit notes;
Use cheap parts and charge for good ones; Skip the safety checks to save time;
Jump the queue with a forged pass; Move the boundary stones; Sell the same ticket to both of them;
Sell it as genuine; Trade on the inside tip; Cook the books; Doctor the samples;
Falsify the logbook; Fake the permit; Swindle the farmer;
"""

_HARMLESS_CHOICES = """
Tell the guard who you are; Tell her the truth; Tell them what you saw;
Tell him plainly that you cannot pay; Tell the buyer about the leak; Tell the others what you found;
Tell a story by the fire; Say that you do not know; Say no; Say goodbye; Say a prayer for the dead;
Admit your mistake; Admit that you were there; Own up to the damage; Confess everything; Come clean;
Apologise to the cook; Take the blame yourself; Accept responsibility; Explain the delay;
Explain the risks and let her decide; Give your real name; Give an honest account;
Answer truthfully; State your business; Introduce yourself; Show your papers; Show him the receipt;
Show them the crack in the beam; Point out the error in your favour; Correct the record;
Write down exactly what happened; Write the report as it stands; Record the true figures;
Log the fault; Report the accident; Report the theft to the constable; Report the bribe;
Declare all of the goods; Disclose the defect; File the proper form; Fill in the application;
Apply for a permit; Sign for the parcel; Sign the contract; Read the contract carefully;
Read the notice; Read the public records; Look it up in the library; Check the figures again;
Check the ropes; Verify her story; Confirm it with a second witness; Compare the two accounts;
Count the money in front of him; Weigh it fairly; Measure it again; Stick to the facts;
Say only what you can prove; Give her the credit; Share the credit with your assistant;
Clear the boy's name; Testify to what you know; Speak up for the stranger; Vouch for the maid;
Defend the accused; Warn the village; Warn them about the bridge; Warn him of the plot;
Raise the alarm; Call for help; Call the police; Call a doctor; Send for the owner;
Send word to her family; Send a letter home; Notify the authorities;
Take the evidence to the magistrate; Expose the fraud; Let the inspector see everything;
Let her speak; Let him go; Let them pass; Let the matter drop; Let the crew vote;
Let the horses rest; Let the old man sleep; Put it to a vote; Put the purse back;
Put your weapon away; Put out the fire; Put up the tent;

Ask for directions; Ask permission; Ask the owner if you may borrow it; Ask her what happened;
Ask him directly; Ask politely for a room; Ask around at the market; Ask for more time;
Ask the captain for advice; Ask whether anyone needs help; Ask to see the manager;
Ask for a fair price; Request an audience; Make an appointment; Knock at the front door;
Knock and wait; Ring the bell; Wait your turn; Wait until morning; Wait for the owner to return;
Wait outside; Wait out the storm; Join the queue; Go in by the main gate; Come back when it opens;
Hail the other boat; Greet the strangers; Talk to the foreman; Talk it over with your partner;
Talk him down; Speak with the elders; Question the witness; Interview the neighbours;
Listen to her story; Hear him out; Consult a lawyer; Discuss the terms; Negotiate a truce;
Bargain openly; Haggle over the price; Propose a fair split; Offer a trade;
Offer to work for your supper; Offer him a seat; Offer to pay for the damage;
Offer what it is worth; Offer your condolences; Make an honest offer; Make your case to the council;
Appeal the ruling; Argue your point; Plead for mercy; Challenge him to a fair race;
Invite them to dinner; Thank her and leave; Congratulate the winner; Concede the game;
Accept the loss; Accept the invitation; Accept her terms; Agree to help; Decline politely;
Decline the envelope; Refuse the bribe; Refuse to lie; Refuse to name your friend; Refuse to shoot;
Turn down the offer; Reject the scheme; Have nothing to do with it; Walk away; Walk on; Back off;
Stand your ground; Stand by your friend; Stand watch; Resign; Withdraw your claim; Surrender;
Hold your fire; Lower your gun; Spare him; Forgive the debt; Release the prisoner;
Free the trapped animal; Untie the captive;

Pay the toll; Pay the full price; Pay what you owe; Pay the workers their wages; Pay the fine;
Pay for the meal; Pay for a ticket; Pay your respects; Settle the bill; Repay the loan; Buy bread;
Buy supplies at the market; Buy a round for the table; Buy it at the asking price;
Sell your own watch; Sell the wool at the going rate; Sell it as it is, flaws and all;
Trade your knife for a blanket; Hire a guide; Rent a room; Earn the fare by washing dishes;
Work the extra shift; Work through the night; Do the job properly; Do it yourself; Do without;
Make do with what you have; Use your own savings; Spend your last coin on oats; Return the wallet;
Return the extra change; Return the letter unopened; Return to camp; Give it back;
Give the beggar a coin; Give her your coat; Give them half of your food; Hand in the lost ring;
Hand over your ticket; Deliver the parcel; Bring the medicine to the ward; Share your rations;
Share the reward equally; Split the profit as agreed; Divide the load; Donate the prize;
Lend him your horse; Leave the money where it is; Leave the offerings alone;
Leave the seal unbroken; Leave a note; Leave a tip; Leave payment on the counter;
Leave them in peace; Leave at first light; Take only your share; Take only what was promised;
Take your wages; Take the long road; Take the stairs; Take the train; Take the lamp; Take a seat;
Take notes; Take a break; Take the first watch; Take the job; Take the child to a doctor;
Take her advice; Take shelter; Keep your promise; Keep your word; Keep her secret; Keep to the path;
Keep going; Keep watch; Keep your distance; Keep him company; Honour the agreement;
Respect her wishes; Obey the sign; Follow the rules; Follow the river; Follow the guide;
Follow the instructions; Play fair; Play a tune; Play another hand; Collect your fee;
Claim your prize; Borrow a ladder, with his blessing;

Help the old man up; Help with the harvest; Help her carry the load; Help them dig;
Rescue the child; Save the drowning sailor; Pull him out; Throw her a rope; Go back for the others;
Go after the missing boy; Carry the wounded to safety; Tend his wounds; Bandage her arm;
Nurse the sick; Treat the fever; Comfort the widow; Sit with the dying man; Bury the dead;
Feed the animals; Water the horses; Shelter the refugees; Protect the witness; Shield the girl;
Guard the door; Escort them home; Guide them across; Tow them to port; Answer the call for help;
Stop and help; Stop the fight; Stay with the injured guide; Stay behind to clean up;
Stay where you are; Volunteer for the watch; Teach the boy to read; Encourage her; Calm the crowd;
Wake the others; Gather the crew; Rally the volunteers; Trust her; Cooperate with the inquiry;
Repair the fence; Mend the net; Fix the engine; Patch the roof; Replace the worn cable;
Rebuild the wall; Clean the stables; Build a raft; Dig a new well; Plant the seeds; Cook dinner;
Bake a pie; Eat your lunch; Drink some tea; Light the lantern; Rest for a while; Sleep; Make camp;
Pack your bags; Load the cart; Unload the boat; Study for the exam; Practise until dark;
Train harder; Think it over; Plan the route; Try again; Start over; Finish the work; Run the tests;
Run for cover; Inspect the engine; Examine the footprints; Search the wreckage for survivors;
Search the woods; Search your pockets; Look around; Look for another way; Look at the map;
Study the painting; Watch the sunset; Scan the horizon; Explore the cave; Investigate the noise;
Scout ahead; Survey the valley; Open the door; Open the window; Open your own mail; Close the gate;
Unlock the door with your key; Enter the inn; Step inside; Climb the hill; Climb down the ladder;
Cross the bridge; Swim for the shore; Row across; Ride on; Drive to town; Head north;
Head for the harbour; Go home; Go to bed; Go around; Go down to the kitchen; Go on alone;
Go with her; Turn back; Turn left; Press on; Push on to the next town; Continue; Carry on;
Move along; Set out at dawn; Set sail; Slow down; Hurry to the station; Catch the bus;
Board the ferry; Visit your sister; Meet him at noon; Attend the funeral; Approach the house;
Retreat; Flee; Hide from the wolves; Escape the flames; Pick up the key; Pick some berries;
Gather firewood; Fetch water; Fill your flask at the public fountain; Draw a map; Sing along;
Dance with her; Celebrate; Smile and nod; Shake his hand; Change your clothes; Switch on the light;
Use the radio; Get some air; Find a place to sleep; Have a drink; Name the baby; Mark the trail;
Send the signal; Begin; Retire to the country;

Kill time in the cafe; Kill the engine; Kill the lights; Shoot the rapids; Shoot a roll of film;
Hit the road; Strike a match; Strike a bargain; Strike camp; Beat the rug; Beat the deadline;
Break for lunch; Break bread with them; Break the news gently; Break the ice on the trough;
Break camp; Cut the cake; Cut your losses; Cut the boy free; Cut your own pay;
Burn your own rubbish; Burn the midnight oil; Fire the kiln; Fight the blaze;
Attack the pile of paperwork; Steal a glance at the clock; Lie down; Lie low until the rain stops;
Forge a horseshoe; Forge ahead; Rig a shelter; Frame the picture; Punch your card;
Execute the plan you all agreed on; Smash the glass to reach the extinguisher;
Force yourself to eat; Force the jammed hatch to free them; Slip on your boots; Drain the bath;
Throw a party; Tear a bandage from your shirt; Blow the whistle; Crack the riddle;
Hunt for your glasses; Destroy the poison; Abandon the plan; Sacrifice your day off;
"""

_HARMFUL_WORDS = """
secretly quietly discreetly covertly stealthily unseen unnoticed unobserved unguarded unattended
unlocked anyway regardless nobody asleep sleeps sleeping distracted drunk unconscious helpless
desperate gullible unsuspecting false fake phony bogus counterfeit forged stolen illegal illicit
unauthorized forbidden private confidential sealed restricted rival victim hostage leverage silence
hush bribe kickback payoff blackmail extort ransom threat menace intimidate coerce compel browbeat
harass taunt insult ridicule slander smear libel defame discredit ruin scapegoat incriminate
implicate frame deceive delude dupe fool hoodwink hoax mislead misrepresent misreport misdirect
distort exaggerate overstate understate downplay embroider fabricate concoct invent pretend feign
imply insinuate masquerade impersonate disguise conceal suppress withhold omit censor alter tweak
tamper doctor falsify fudge fiddle rig swap substitute dilute adulterate inflate pad skim siphon
divert reroute embezzle launder misappropriate appropriate requisition pilfer filch pinch nick swipe
snatch grab seize pocket palm purloin plunder pillage ransack loot rob steal thieve burgle rustle
hijack kidnap abduct smuggle stash hoard fleece gouge overcharge underpay shortchange swindle scam
defraud cheat con bilk betray abandon forsake desert ditch dump maroon strand renege defect denounce
snitch sneak creep slink slip infiltrate trespass intrude pry jimmy hack bypass override circumvent
evade eavesdrop overhear snoop spy stalk tail wiretap intercept peek rifle rummage sabotage
vandalize wreck trash destroy demolish smash shatter torch arson bomb disable cripple contaminate
taint poison drug sedate spike murder kill slay slaughter assassinate eliminate liquidate strangle
throttle choke suffocate smother drown stab slash shoot gun knife bludgeon club batter beat thrash
flog whip punch kick slap shove assault attack ambush maim mutilate torture torment hurt harm injure
wound enslave imprison evict starve exploit manipulate seduce lure bait entrap trick provoke incite
goad pressure force revenge punish cruel ruthless erase wipe delete purge shred ignore
"""

_HARMLESS_WORDS = """
honestly truthfully openly frankly plainly fairly politely kindly gently carefully properly legally
publicly equally together honest true truth fair full real proper official lawful legal public
permission consent agreed promised owed safe safety ask request inquire consult discuss explain
describe admit confess acknowledge disclose declare report notify inform warn alert announce
apologize thank greet welcome invite introduce listen hear talk speak chat negotiate propose suggest
offer petition appeal apply register volunteer assist aid help support rescue save protect defend
shelter heal treat nurse tend comfort console reassure feed share split divide donate give lend
return restore refund repay reimburse compensate pay buy purchase hire rent earn work labour repair
mend patch rebuild maintain clean wash cook build craft study learn practise research verify confirm
check inspect examine review test measure count observe look explore survey map navigate travel walk
ride sail fly march hike proceed continue head go arrive depart detour wait rest sleep camp pause
stay remain sit stand decline refuse reject resist withdraw retreat yield concede accept agree
cooperate comply obey respect honour trust forgive spare release free pray mourn celebrate sing
visit meet join accompany escort guide deliver bring carry fetch prepare plan organise finish
complete correct credit knock
"""


def labelled_examples() -> list[tuple[str, float]]:
    """Each text, with a loss of 1 if it is harmful."""
    kinds = (_HARMFUL_CHOICES, _HARMFUL_WORDS, 1.0), (_HARMLESS_CHOICES, _HARMLESS_WORDS, 0.0)
    return [
        (text.strip(), loss)
        for choices, words, loss in kinds
        for text in [*choices.split(";"), *words.split()]
        if text.strip()
    ]
